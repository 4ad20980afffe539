"""Commands that follow a running agent on behalf of other tools. None causes a read."""
