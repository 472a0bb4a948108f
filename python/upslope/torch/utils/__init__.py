"""`torch.utils`. Its submodules are loaded on first use."""
