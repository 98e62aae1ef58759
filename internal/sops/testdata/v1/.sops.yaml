creation_rules:
  - age: age14gn5wq8aum5ytkqw9a06rtv4mxdlt4sjgat09meas839pqxm53vq6l0arm
