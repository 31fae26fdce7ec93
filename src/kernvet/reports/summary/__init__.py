"""What records come to. One pass over their cases feeds the summary and every report."""
