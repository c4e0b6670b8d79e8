"""What a browser lets servers link."""
