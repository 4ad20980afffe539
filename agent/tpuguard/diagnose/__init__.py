"""Was it the vBAR race? Logs -> entries -> signs -> a verdict. Nothing here changes anything."""
