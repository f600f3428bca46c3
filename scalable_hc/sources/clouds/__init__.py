"""Object stores. Arrow does the work, and obstore what it cannot, such as a conditional write.

Each process finds its own credentials, so none travels with a task.
"""
