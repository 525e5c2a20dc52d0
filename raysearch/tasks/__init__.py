"""All that differs between tasks. Each has a folder with a `TaskSpec` and a `TaskRuntime`."""
