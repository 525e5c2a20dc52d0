"""Everything that touches Ray. Import its modules only when there is work for them."""
