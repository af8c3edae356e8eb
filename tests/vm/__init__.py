"""Binding, seen from inside real tasks in a QEMU guest with two sockets and cgroup v2."""
