# Every job lets the load balancer in on its port with the label "http", whatever its team's policies say.
#   allocwatch policy apply load-balancer-backends.yaml --namespace allocwatch --wait
tier: admin
select: { namespace: "*" }
ingress:
  - from: [{ namespace: edge, job: traefik }]
    ports: [http]
