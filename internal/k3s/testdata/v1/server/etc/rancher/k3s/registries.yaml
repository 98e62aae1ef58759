# Written by gitopsctl. Change the cluster's spec instead of this file.
mirrors:
  docker.io:
    endpoint:
    - https://mirror.example.test
