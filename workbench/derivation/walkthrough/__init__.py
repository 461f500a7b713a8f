"""`workbench steps`: plain EM from one start, with every intermediate quantity recorded."""
