"""The mathematics, on `xp` alone. Each folder imports only those before it.

    arithmetic -> data -> moments -> solve -> inference -> models

The leading axes of every array index fits, and broadcast. What several fits share, such as the
design of many targets, has size 1 along their axis and is computed once. Start reading at
`models/least_squares.py`.
"""
