"""What models and packages ask for, worked out without running their code."""
