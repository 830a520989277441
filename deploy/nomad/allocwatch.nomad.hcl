# Two replicas of the service. docs/deploying.md gives the policy and the variable that they need first.

variable "image" {
  description = "An image built from deploy/Dockerfile"
  type        = string
}

variable "agent_url" {
  description = "Where each node's agent is; empty to do without agents"
  type        = string
  default     = "http://{address}:4657"
}

variable "port" {
  description = "A fixed port on each replica's node, which enforcing agents need; 0 for any"
  type        = number
  default     = 0
}

job "allocwatch" {
  update {
    max_parallel = 1
    auto_revert  = true
  }

  group "serve" {
    count = 2

    spread {
      attribute = "${node.unique.id}"
    }

    network {
      port "http" {
        static = var.port
        to     = 4656
      }
    }

    service {
      name     = "allocwatch"
      provider = "nomad"
      port     = "http"

      check {
        type     = "http"
        path     = "/readyz"
        interval = "5s"
        timeout  = "2s"
      }
    }

    task "serve" {
      driver = "docker"

      config {
        image           = var.image
        ports           = ["http"]
        readonly_rootfs = true
        cap_drop        = ["all"]
        security_opt    = ["no-new-privileges"]
      }

      # Sets NOMAD_TOKEN to the task's workload identity.
      identity {
        env = true
      }

      env {
        NOMAD_ADDR           = "unix://${NOMAD_SECRETS_DIR}/api.sock"
        ALLOCWATCH_AGENT_URL = var.agent_url
      }

      # Each item of the variable becomes an environment variable.
      template {
        destination = "secrets/env"
        env         = true
        data        = <<-EOT
          {{ with nomadVar "nomad/jobs/allocwatch" }}{{ range .Tuples }}
          {{ .K }}={{ .V | toJSON }}
          {{ end }}{{ end }}
        EOT
      }

      resources {
        cpu    = 500
        memory = 512
      }
    }
  }
}
