# All that `allocwatch serve` needs from Consul.
#   consul acl policy create -name allocwatch -rules @deploy/policies/consul.hcl

# Consul shows a registration only to a token that can read both its service and its node.
service_prefix "" {
  policy = "read"
}

node_prefix "" {
  policy = "read"
}
