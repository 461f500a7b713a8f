"""Run several methods on one problem and assess their agreement."""
