# Written by gitopsctl. Change the cluster's spec instead of this file.
