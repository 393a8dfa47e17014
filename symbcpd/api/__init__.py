"""The public objects. They check arguments, call the layers below, and display results.

Start at `model.py`. `symbcpd/__init__.py` lists the names that users import.
"""
