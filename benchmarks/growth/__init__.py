"""Whether cost follows the work or the history."""
