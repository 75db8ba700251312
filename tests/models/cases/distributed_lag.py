from . import Case, pam

CASE = Case({"draws": 40}, pam.CHANGES, binned=True, needs=pam.NEEDS)
