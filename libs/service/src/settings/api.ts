import { optionalSetting, setting } from '../config/setting.js';
import {
  boolean,
  duration,
  integer,
  listOf,
  oneOf,
  path,
  port,
  text,
} from '../config/value-types.js';
import { ipAddress } from './node.js';

/** The node's HTTPS API. */
export const API_SETTINGS = {
  enableServer: setting({
    about: 'Whether the HTTPS API is served',
    type: boolean,
    default: true,
    flag: 'enable-server',
    field: 'enableServer',
  }),
  enableDebuggingHandlers: setting({
    about: 'Whether the API serves exec, attach, port-forward, logs and /configz',
    type: boolean,
    default: true,
    flag: 'enable-debugging-handlers',
    field: 'enableDebuggingHandlers',
  }),
  enableSystemLogHandler: setting({
    about: "Whether the API serves the node's /var/log at /logs/",
    type: boolean,
    default: true,
    field: 'enableSystemLogHandler',
  }),
  address: optionalSetting({
    about: "The API's address, which is 127.0.0.1 by default, and every address in a cluster",
    type: ipAddress,
    flag: 'address',
    field: 'address',
  }),
  port: setting({
    about: "The API's port",
    type: port,
    default: 10250,
    flag: 'port',
    field: 'port',
  }),
  readOnlyPort: setting({
    about: 'A port that shows pods and metrics to anyone, over plain HTTP; 0 for none',
    type: port,
    default: 0,
    flag: 'read-only-port',
    field: 'readOnlyPort',
  }),
  tlsCertFile: optionalSetting({
    about: "The API's certificate and its chain, in place of a generated one",
    type: path,
    flag: 'tls-cert-file',
    field: 'tlsCertFile',
  }),
  tlsPrivateKeyFile: optionalSetting({
    about: 'The key of that certificate',
    type: path,
    flag: 'tls-private-key-file',
    field: 'tlsPrivateKeyFile',
  }),
  tlsMinVersion: setting({
    about: 'The oldest TLS version that the API accepts',
    type: oneOf('VersionTLS12', 'VersionTLS13'),
    default: 'VersionTLS12',
    flag: 'tls-min-version',
    field: 'tlsMinVersion',
  }),
  tlsCipherSuites: setting({
    about: "The TLS 1.2 cipher suites that the API accepts, by Go's names",
    type: listOf(text),
    default: [],
    flag: 'tls-cipher-suites',
    field: 'tlsCipherSuites',
  }),
  tlsCurvePreferences: setting({
    about: 'The key exchanges that the API accepts, by their IANA numbers',
    type: listOf(integer(1, 65_535)),
    default: [],
    flag: 'tls-curve-preferences',
    field: 'tlsCurvePreferences',
  }),
  certificateLifetimeMs: setting({
    about: 'How long a generated certificate lasts; it is renewed with a third of that left',
    type: duration,
    default: 365 * 24 * 3_600_000,
    flag: 'certificate-lifetime',
  }),
  clientCaFile: optionalSetting({
    about: "Authorities whose client certificates the API accepts, beside the node's own",
    type: path,
    flag: 'client-ca-file',
    field: 'authentication.x509.clientCAFile',
  }),
  anonymousAuth: setting({
    about: 'Whether a request with no credentials is let in, as system:anonymous',
    type: boolean,
    default: false,
    flag: 'anonymous-auth',
    field: 'authentication.anonymous.enabled',
  }),
  authenticationTokenWebhook: optionalSetting({
    about: "Whether bearer tokens are checked by the cluster's API server",
    type: boolean,
    flag: 'authentication-token-webhook',
    field: 'authentication.webhook.enabled',
  }),
  authorizationMode: optionalSetting({
    about: "AlwaysAllow lets every known user do anything; Webhook asks the cluster's API server",
    type: oneOf('AlwaysAllow', 'Webhook'),
    flag: 'authorization-mode',
    field: 'authorization.mode',
  }),
  tokenCacheTtlMs: setting({
    about: "How long the API server's answer about a bearer token is remembered",
    type: duration,
    default: 120_000,
    flag: 'authentication-token-webhook-cache-ttl',
    field: 'authentication.webhook.cacheTTL',
  }),
  authorizedCacheTtlMs: setting({
    about: "How long the API server's yes to a request is remembered",
    type: duration,
    default: 300_000,
    flag: 'authorization-webhook-cache-authorized-ttl',
    field: 'authorization.webhook.cacheAuthorizedTTL',
  }),
  unauthorizedCacheTtlMs: setting({
    about: "How long the API server's no to a request is remembered",
    type: duration,
    default: 30_000,
    flag: 'authorization-webhook-cache-unauthorized-ttl',
    field: 'authorization.webhook.cacheUnauthorizedTTL',
  }),
  // Two settings, because 0 means "the default" in the kubelet's file and "never" in its flag.
  streamingConnectionIdleTimeoutMs: setting({
    about: 'How long an exec, attach or port-forward may carry no data',
    type: duration,
    default: 4 * 3_600_000,
    field: 'streamingConnectionIdleTimeout',
  }),
  streamIdleTimeoutMs: optionalSetting({
    about: 'Overrides streamingConnectionIdleTimeout; 0 turns the limit off',
    type: duration,
    flag: 'streaming-connection-idle-timeout',
    zeroIsAValue: true,
  }),
  streamStallTimeoutMs: setting({
    about: "How long a stream's client may read nothing, or answer no ping",
    type: duration,
    default: 60_000,
    flag: 'stream-stall-timeout',
  }),
  maxStreams: setting({
    about: 'How many streams may be open at once, and how many forwarded connections',
    type: integer(1),
    default: 2_000,
    flag: 'max-streams',
  }),
  reapAbandonedExecs: optionalSetting({
    about:
      'An exec whose client has gone gets SIGHUP. With true SIGKILL follows, and with false it gets neither',
    type: boolean,
    flag: 'reap-abandoned-execs',
  }),
};

/** Loopback by default, and every address in a cluster, whose API server must reach the node. */
export function apiAddressOf(config: {
  address?: string | undefined;
  kubeconfig?: string | undefined;
}): string {
  return config.address ?? (config.kubeconfig ? '0.0.0.0' : '127.0.0.1');
}
