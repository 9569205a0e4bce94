"""The final save: uploads the evidence, writes the result, and tells the Hub and the webhook."""
