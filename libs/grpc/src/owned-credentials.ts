import type { ChannelCredentials } from '@grpc/grpc-js';
import { ownSocket, type Scope } from '@caulk/scope';

/**
 * The same credentials, but every socket dialled with them enters `scope`. grpc-js closes a
 * channel politely, which leaves the socket open for good if the peer is frozen or never spoke.
 */
export function withOwnedSockets(scope: Scope, inner: ChannelCredentials): ChannelCredentials {
  const credentials = Object.create(inner) as ChannelCredentials;
  credentials._createSecureConnector = (...parameters) => {
    const connector = inner._createSecureConnector(...parameters);
    return {
      connect: (socket) => {
        ownSocket(scope, socket);
        if (scope.aborted) return Promise.reject(scope.reason as Error);
        return connector.connect(socket);
      },
      waitForReady: () => connector.waitForReady(),
      getCallCredentials: () => connector.getCallCredentials(),
      destroy: () => connector.destroy(),
    };
  };
  return credentials;
}
