import { createHash, generateKeyPairSync } from 'node:crypto';
import { der } from '@caulk/service';

const VERSION_1 = Buffer.of(0x02, 1, 0);
const NO_ATTRIBUTES = Buffer.of(0xa0, 0);

export interface SigningRequest {
  /** Made from the key, so that a repeated POST makes no second object. */
  name: string;
  pem: string;
  keyPem: string;
}

/** A new P-256 key, and a PKCS #10 request for the node's identity. Node has no API for those. */
export function newSigningRequest(nodeName: string): SigningRequest {
  const { publicKey, privateKey } = generateKeyPairSync('ec', { namedCurve: 'P-256' });
  const keyInfo = publicKey.export({ type: 'spki', format: 'der' });
  const subject = der.name(`system:node:${nodeName}`, ['system:nodes']);
  const info = der.sequence(VERSION_1, subject, keyInfo, NO_ATTRIBUTES);
  return {
    name: `node-csr-${createHash('sha256').update(keyInfo).digest('hex').slice(0, 40)}`,
    pem: der.signedPem('CERTIFICATE REQUEST', info, privateKey),
    keyPem: privateKey.export({ type: 'sec1', format: 'pem' }).toString(),
  };
}
