"""The pages that create, plan, distribute and share a survey."""
