# Closes every job, also in a namespace that is made later. A job may still reach its own namespace and DNS, and
# Prometheus may scrape it. A team's own policy takes the place of these rules, in each direction that it has.
#   allocwatch policy apply default-deny.yaml --namespace allocwatch --wait
tier: baseline
# Take this line out once `allocwatch policy denials` shows nothing that you need.
mode: audit
select: { namespace: "*", except: [{ namespace: monitoring, job: prometheus }] }
ingress:
  - from: [{ job: "*" }]
  - from: [{ namespace: monitoring, job: prometheus }]
    ports: [metrics]
  - { action: deny, from: [any] }
egress:
  - to: [{ job: "*" }]
  # A resolver on each node, and one elsewhere. Put your own in their place.
  - to: [own-node, { cidr: 10.0.0.53 }]
    ports: [53, 53/udp]
  - { action: deny, to: [any] }
