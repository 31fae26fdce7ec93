"""Few configs that hold every valid combination of levels."""
