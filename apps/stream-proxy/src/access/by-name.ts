import { createSecureContext, type SecureContext, type SecureContextOptions } from 'node:tls';

/** A client that asks for this name gets the node's own certificate, whatever else is served. */
export const OWN_NAME = 'caulk-node.invalid';

/**
 * Picks a certificate by the name that a client asks for. The cluster's is replaced often, and by
 * an authority that the node may not know, so `caulk kubeconfig` must not rest on it.
 */
export class CertificatesByName {
  #own: SecureContext | undefined;
  #issued: SecureContext | undefined;

  set(own: SecureContextOptions, issued: SecureContextOptions | undefined): void {
    this.#issued = issued && createSecureContext(issued);
    this.#own = createSecureContext(own);
  }

  readonly choose = (name: string, done: (error: null, context?: SecureContext) => void): void => {
    done(null, name === OWN_NAME ? this.#own : this.#issued);
  };
}
