"""Users at work while workers, sandboxes and Redis are killed, and the checks that nothing was harmed."""
