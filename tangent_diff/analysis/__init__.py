"""Read-only analyses of the IR, used by the passes."""
