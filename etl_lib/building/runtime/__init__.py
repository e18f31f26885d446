"""What any step runs on: the request, scratch files, receipts and leases."""
