# No job may reach this range, whatever its team's policies say.
#   allocwatch policy apply denied-range.yaml --namespace allocwatch --wait
tier: admin
priority: 10
select: { namespace: "*" }
egress:
  - { action: deny, to: [{ cidr: 10.200.0.0/16 }] }
