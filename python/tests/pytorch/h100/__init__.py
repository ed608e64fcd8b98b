"""Cases whose results were recorded with PyTorch 2.11 on an H200, which has an H100's processor.

On such a machine, `python -m h100.record` in the folder above writes the recordings anew.
"""
