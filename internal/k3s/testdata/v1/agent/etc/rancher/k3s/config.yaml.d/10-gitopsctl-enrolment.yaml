# Written by gitopsctl. Change the cluster's spec instead of this file.
server: https://127.72.117.11:6443
