# For a team that writes the network policies of its own namespace. Change the namespace's name first.
#   nomad acl policy apply shop-network deploy/policies/policy-author.hcl

namespace "shop" {
  # For `allocwatch policy` with a Nomad token, to show what a policy selects.
  capabilities = ["read-job"]

  variables {
    path "allocwatch/policies/*" {
      capabilities = ["list", "read", "write", "destroy"]
    }
  }
}
