# All that `allocwatch serve` needs from Nomad.
#   nomad acl policy apply allocwatch deploy/policies/nomad.hcl

# Allocations, jobs, native services and their events. Nomad hides the namespaces that a token
# cannot read, and denies the event stream of all namespaces if even one is hidden.
namespace "*" {
  # list-jobs is only for `serve --policies`, whose previews also count the jobs that do not run.
  capabilities = ["read-job", "list-jobs"]

  # Only for `serve --policies`.
  variables {
    path "allocwatch/policies/*" {
      capabilities = ["list", "read"]
    }
  }
}

# Each node's name, address and datacenter, and its allocations in one request.
node {
  policy = "read"
}
