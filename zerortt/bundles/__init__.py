"""What a paper's reviewers need, and nothing that must not be published."""
