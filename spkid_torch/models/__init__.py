"""What all models share: their interface, their training stages and the speech that those read."""
