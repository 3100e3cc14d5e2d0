"""Tables and plots, each a view of a folder of result files."""
