"""Histories of a database in use: a file that is reopened, edited by hand and shared.

Rows are made and compared by SQL, so the same code plays tables of 20 rows and of 300,000.
"""
