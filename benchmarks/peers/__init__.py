"""The other libraries, each at its best settings. They are imported only in the process that runs them."""
