"""What each part of the report says, as blocks of `document`."""
