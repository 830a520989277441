# Only the job "web" may reach "payments", a Consul Connect service on port 8080. Mesh traffic arrives on the port
# "connect-proxy-payments", which a rule for the service's own port covers too.
#   allocwatch policy apply connect-service.yaml --namespace shop --wait
select: { job: payments }
ingress:
  - from: [{ job: web }]
    ports: [8080]
