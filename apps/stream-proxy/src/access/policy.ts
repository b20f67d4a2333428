import type { Service } from '@caulk/service';
import type { AccessPolicy } from './gate.js';

/** Who may use the API, from the kubelet's settings. Throws if it cannot be as strict as asked. */
export function policyOf({ config, log }: Service): AccessPolicy {
  const mode = config.authorizationMode ?? (config.kubeconfig ? 'Webhook' : 'AlwaysAllow');
  if (mode === 'Webhook') {
    throw new Error(
      "authorization mode Webhook needs an API server's reviews, which this node has none of: set --authorization-mode=AlwaysAllow to let every authenticated user in",
    );
  }
  if (config.authenticationTokenWebhook) {
    log.warn('there is no API server to review bearer tokens, so each one is refused');
  }
  if (config.anonymousAuth) {
    log.warn(
      "anyone who can reach the API's port can run commands in pods: set --anonymous-auth=false",
    );
  }
  return { anonymous: config.anonymousAuth, authorize: () => Promise.resolve(true) };
}
