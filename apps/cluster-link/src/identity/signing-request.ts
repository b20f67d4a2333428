import { createHash, generateKeyPairSync, sign } from 'node:crypto';

const TAG = { integer: 0x02, bits: 0x03, id: 0x06, text: 0x0c, sequence: 0x30, set: 0x31 };
const NO_ATTRIBUTES = Buffer.of(0xa0, 0);
const OID = { commonName: '550403', organization: '55040a', ecdsaWithSha256: '2a8648ce3d040302' };

export interface SigningRequest {
  /** Made from the key, so that a repeated POST makes no second object. */
  name: string;
  pem: string;
  keyPem: string;
}

function der(tag: number, ...parts: Buffer[]): Buffer {
  const body = Buffer.concat(parts);
  const size = body.length;
  const length =
    size < 0x80 ? [size] : size < 0x100 ? [0x81, size] : [0x82, size >> 8, size & 0xff];
  return Buffer.concat([Buffer.of(tag, ...length), body]);
}

function objectId(hex: string): Buffer {
  return der(TAG.id, Buffer.from(hex, 'hex'));
}

function namePart(id: string, value: string): Buffer {
  return der(TAG.set, der(TAG.sequence, objectId(id), der(TAG.text, Buffer.from(value))));
}

/** A new P-256 key, and a PKCS #10 request for the node's identity. Node has no API for those. */
export function newSigningRequest(nodeName: string): SigningRequest {
  const { publicKey, privateKey } = generateKeyPairSync('ec', { namedCurve: 'P-256' });
  const keyInfo = publicKey.export({ type: 'spki', format: 'der' });
  const subject = der(
    TAG.sequence,
    namePart(OID.organization, 'system:nodes'),
    namePart(OID.commonName, `system:node:${nodeName}`),
  );
  const info = der(TAG.sequence, der(TAG.integer, Buffer.of(0)), subject, keyInfo, NO_ATTRIBUTES);
  const request = der(
    TAG.sequence,
    info,
    der(TAG.sequence, objectId(OID.ecdsaWithSha256)),
    der(TAG.bits, Buffer.of(0), sign('sha256', info, privateKey)),
  );
  const lines = request.toString('base64').replace(/.{1,64}/g, '$&\n');
  return {
    name: `node-csr-${createHash('sha256').update(keyInfo).digest('hex').slice(0, 40)}`,
    pem: `-----BEGIN CERTIFICATE REQUEST-----\n${lines}-----END CERTIFICATE REQUEST-----\n`,
    keyPem: privateKey.export({ type: 'sec1', format: 'pem' }).toString(),
  };
}
