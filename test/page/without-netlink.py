#!/usr/bin/env python3
"""Runs the program in $BROWSER_PROGRAM, which then cannot open a netlink socket.

When any address of the machine comes or goes, Chromium fails the connections that it is making, even those to loopback.
Each lab that opens or closes does that. Without netlink Chromium does not hear of it, and it has no flag for the same.
"""
import ctypes, errno, os, platform, socket, struct, sys

SOCKET_CALL = {"x86_64": 41, "aarch64": 198}[platform.machine()]
LOAD, IF_EQUAL, RETURN = 0x20, 0x15, 0x06
CALL_NUMBER, FIRST_ARGUMENT = 0, 16
FAIL, ALLOW = 0x50000, 0x7FFF0000
PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS, SECCOMP_MODE_FILTER = 22, 38, 2

steps = [
    (LOAD, 0, 0, CALL_NUMBER),
    (IF_EQUAL, 0, 3, SOCKET_CALL),
    (LOAD, 0, 0, FIRST_ARGUMENT),
    (IF_EQUAL, 0, 1, socket.AF_NETLINK),
    (RETURN, 0, 0, FAIL | errno.EAFNOSUPPORT),
    (RETURN, 0, 0, ALLOW),
]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
program = struct.pack("HP", len(steps), ctypes.addressof(code))
prctl = ctypes.CDLL(None, use_errno=True).prctl
if prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) or prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, program):
    sys.exit(f"cannot set the filter: {os.strerror(ctypes.get_errno())}")
os.execv(os.environ["BROWSER_PROGRAM"], [os.environ["BROWSER_PROGRAM"], *sys.argv[1:]])
