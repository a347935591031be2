"""The mathematics, on `xp` alone: rows -> moments -> solution.

The leading axes of every array index fits, and broadcast. What several fits share, such as the
design of many targets, has size 1 along their axis and is computed once.
"""
