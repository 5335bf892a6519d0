# Envoy in front of any number of harnesses and vaults, with mTLS on both sides.
#
#   7461  gRPC, for clients      to the addresses of the name `harness`
#   7462  CDP and the console    to the same, with TLS but no client certificate
#   7460  gRPC, for harnesses    to the addresses of the name `vault`
#
# /etc/envoy/tls holds ca.pem, envoy.pem and envoy.key. A replica's certificate has its service's name.

admin:
  address:
    socket_address: { address: 127.0.0.1, port_value: 9901 }

overload_manager:
  resource_monitors:
    - name: envoy.resource_monitors.global_downstream_max_connections
      typed_config:
        "@type": type.googleapis.com/envoy.extensions.resource_monitors.downstream_connections.v3.DownstreamConnectionsConfig
        max_active_downstream_connections: 50000

static_resources:
  listeners:
    - name: harness
      address:
        socket_address: { address: 0.0.0.0, port_value: 7461 }
      filter_chains:
        - transport_socket: &mutual_tls
            name: envoy.transport_sockets.tls
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.DownstreamTlsContext
              require_client_certificate: true
              common_tls_context:
                alpn_protocols: [h2]
                tls_certificates: &certificates
                  - certificate_chain: { filename: /etc/envoy/tls/envoy.pem }
                    private_key: { filename: /etc/envoy/tls/envoy.key }
                validation_context:
                  trusted_ca: &authority { filename: /etc/envoy/tls/ca.pem }
          filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: harness
                codec_type: HTTP2
                stream_idle_timeout: 300s
                common_http_protocol_options: { max_connection_duration: 3600s }
                http_filters: &router
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
                access_log: &grpc_log
                  - name: envoy.access_loggers.stdout
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.access_loggers.stream.v3.StdoutAccessLog
                      log_format:
                        json_format:
                          time: "%START_TIME%"
                          call: "%REQ(:PATH)%"
                          timeout: "%REQ(GRPC-TIMEOUT)%"
                          status: "%GRPC_STATUS%"
                          flags: "%RESPONSE_FLAGS%"
                          cluster: "%UPSTREAM_CLUSTER%"
                          replica: "%UPSTREAM_HOST%"
                          milliseconds: "%DURATION%"
                route_config:
                  virtual_hosts:
                    - name: harness
                      domains: ["*"]
                      routes:
                        - match: &reads
                            safe_regex: { regex: '/borrowser\.v1\.\w+/(Get|List)\w+' }
                          route:
                            cluster: harness
                            # Envoy's default of 15 seconds would cut streams. The caller's deadline rules.
                            timeout: 0s
                            max_stream_duration: &deadline { grpc_timeout_header_max: 0s }
                            retry_policy: &retry_reads
                              retry_on: connect-failure,refused-stream,reset,unavailable
                              num_retries: 2
                              retry_host_predicate: &another_replica
                                - name: envoy.retry_host_predicates.previous_hosts
                                  typed_config:
                                    "@type": type.googleapis.com/envoy.extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate
                              host_selection_retry_max_attempts: 3
                        - match: { prefix: / }
                          route:
                            cluster: harness
                            timeout: 0s
                            max_stream_duration: *deadline
                            # Any other call is repeated only if no replica has seen it.
                            retry_policy: &retry_unsent
                              retry_on: connect-failure,refused-stream,reset-before-request
                              num_retries: 2
                              retry_host_predicate: *another_replica
                              host_selection_retry_max_attempts: 3

    - name: vault
      address:
        socket_address: { address: 0.0.0.0, port_value: 7460 }
      filter_chains:
        - transport_socket: *mutual_tls
          filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: vault
                codec_type: HTTP2
                stream_idle_timeout: 300s
                common_http_protocol_options: { max_connection_duration: 3600s }
                http_filters: *router
                access_log: *grpc_log
                route_config:
                  virtual_hosts:
                    - name: vault
                      domains: ["*"]
                      routes:
                        - match: *reads
                          route:
                            cluster: vault
                            timeout: 0s
                            max_stream_duration: *deadline
                            retry_policy: *retry_reads
                        - match: { prefix: / }
                          route:
                            cluster: vault
                            timeout: 0s
                            max_stream_duration: *deadline
                            retry_policy: *retry_unsent

    # No access log: a CDP URL's path, and a login window's, is a credential.
    - name: web
      address:
        socket_address: { address: 0.0.0.0, port_value: 7462 }
      filter_chains:
        - transport_socket:
            name: envoy.transport_sockets.tls
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.DownstreamTlsContext
              common_tls_context:
                alpn_protocols: [http/1.1]
                tls_certificates: *certificates
          filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: web
                codec_type: HTTP1
                stream_idle_timeout: 300s
                common_http_protocol_options: { max_connection_duration: 3600s }
                upgrade_configs: [{ upgrade_type: websocket }]
                http_filters: *router
                route_config:
                  virtual_hosts:
                    - name: web
                      domains: ["*"]
                      routes:
                        # The CDP endpoint is silent while its borrow queues, and a 503 from it
                        # means that nothing was lent.
                        - match: { prefix: /v1/sessions/ }
                          route:
                            cluster: web
                            timeout: 0s
                            idle_timeout: 0s
                            retry_policy:
                              retry_on: connect-failure,reset-before-request,retriable-status-codes
                              retriable_status_codes: [503]
                              num_retries: 2
                              retry_host_predicate: *another_replica
                              host_selection_retry_max_attempts: 3
                        - match: { prefix: / }
                          route: { cluster: web, timeout: 0s, retry_policy: *retry_unsent }

  clusters:
    - name: harness
      type: STRICT_DNS
      dns_lookup_family: V4_PREFERRED
      connect_timeout: 2s
      load_assignment:
        cluster_name: harness
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: { address: harness, port_value: 7461 }
      # Unready replicas get calls only when none is ready: heartbeats and commits may still work.
      common_lb_config: &last_resort
        healthy_panic_threshold: { value: 1 }
        # By default a change of health takes up to a second more to reach the balancer.
        update_merge_window: 0s
      # Each borrow holds streams open. Envoy's defaults stop at 1,024, and at 3 retries at once.
      circuit_breakers: &limits
        thresholds:
          - { max_connections: 20000, max_pending_requests: 20000, max_requests: 20000, max_retries: 1000 }
      health_checks: &readiness
        - grpc_health_check: {}
          interval: 1s
          no_traffic_interval: 1s
          timeout: 3s
          healthy_threshold: 1
          unhealthy_threshold: 1
      typed_extension_protocol_options: &http2
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          common_http_protocol_options: { max_connection_duration: 3600s }
          explicit_http_config:
            http2_protocol_options:
              # Finds a replica that vanished without closing its connections.
              connection_keepalive: { interval: 5s, timeout: 5s }
      transport_socket:
        name: envoy.transport_sockets.tls
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext
          common_tls_context:
            alpn_protocols: [h2]
            tls_certificates: *certificates
            validation_context: &is_a_harness
              trusted_ca: *authority
              match_typed_subject_alt_names: [{ san_type: DNS, matcher: { exact: harness } }]

    - name: vault
      type: STRICT_DNS
      dns_lookup_family: V4_PREFERRED
      connect_timeout: 2s
      load_assignment:
        cluster_name: vault
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: { address: vault, port_value: 7460 }
      common_lb_config: *last_resort
      circuit_breakers: *limits
      health_checks: *readiness
      typed_extension_protocol_options: *http2
      transport_socket:
        name: envoy.transport_sockets.tls
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext
          common_tls_context:
            alpn_protocols: [h2]
            tls_certificates: *certificates
            validation_context:
              trusted_ca: *authority
              match_typed_subject_alt_names: [{ san_type: DNS, matcher: { exact: vault } }]

    - name: web
      type: STRICT_DNS
      dns_lookup_family: V4_PREFERRED
      connect_timeout: 2s
      load_assignment:
        cluster_name: web
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: { address: harness, port_value: 7462 }
      common_lb_config: *last_resort
      circuit_breakers: *limits
      health_checks:
        - tcp_health_check: {}
          interval: 1s
          no_traffic_interval: 1s
          timeout: 3s
          healthy_threshold: 1
          unhealthy_threshold: 1
      transport_socket:
        name: envoy.transport_sockets.tls
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext
          common_tls_context:
            validation_context: *is_a_harness
