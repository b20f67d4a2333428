import type { Service } from '@caulk/service';
import type { AccessPolicy } from './gate.js';
import { createReviews } from './reviews.js';

/** Who may use the API, from the kubelet's settings. Throws if it cannot be as strict as asked. */
export function policyOf(service: Service): AccessPolicy {
  const { config, log } = service;
  const reviews = config.kubeconfig === undefined ? undefined : createReviews(service);
  const mode = config.authorizationMode ?? (reviews ? 'Webhook' : 'AlwaysAllow');
  if (mode === 'Webhook' && !reviews) {
    throw new Error(
      "authorization mode Webhook needs an API server's reviews: give --kubeconfig, or set --authorization-mode=AlwaysAllow to let every authenticated user in",
    );
  }
  if (config.authenticationTokenWebhook && !reviews) {
    log.warn('there is no API server to review bearer tokens, so each one is refused');
  }
  if (config.anonymousAuth && mode === 'AlwaysAllow') {
    log.warn(
      "anyone who can reach the API's port can run commands in pods: set --anonymous-auth=false",
    );
  }
  // Every pod has a token, so under AlwaysAllow they count only if the operator says so.
  const takesTokens = config.authenticationTokenWebhook ?? mode === 'Webhook';
  if (reviews && takesTokens && mode === 'AlwaysAllow') {
    log.warn(
      'any pod of the cluster can run commands in pods here: set --authorization-mode=Webhook',
    );
  }
  return {
    anonymous: config.anonymousAuth,
    authenticateToken: takesTokens ? reviews?.authenticateToken : undefined,
    authorize: reviews && mode === 'Webhook' ? reviews.authorize : () => Promise.resolve(true),
  };
}
