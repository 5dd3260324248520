"""A drawn signer: synthetic video whose glosses and keypoints are known."""
