"""The queues, and announcing jobs on them."""
