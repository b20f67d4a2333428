import { type KeyObject, sign } from 'node:crypto';

// Node reads and verifies X.509 but cannot write it. Caulk's few fixed shapes take less code than
// the glue for a library would, and none of its resident memory.

const COMMON_NAME = '550403';
const ORGANIZATION = '55040a';
const ECDSA_WITH_SHA256 = '2a8648ce3d040302';

export function tagged(tag: number, ...parts: Buffer[]): Buffer {
  const body = Buffer.concat(parts);
  const { length } = body;
  const size =
    length < 0x80 ? [length] : length < 0x100 ? [0x81, length] : [0x82, length >> 8, length];
  return Buffer.concat([Buffer.of(tag, ...size), body]);
}

export function sequence(...items: Buffer[]): Buffer {
  return tagged(0x30, ...items);
}

export function objectId(hex: string): Buffer {
  return tagged(0x06, Buffer.from(hex, 'hex'));
}

export function name(commonName: string, organizations: readonly string[] = []): Buffer {
  const part = (id: string, text: string): Buffer =>
    tagged(0x31, sequence(objectId(id), tagged(0x0c, Buffer.from(text))));
  const groups = organizations.map((organization) => part(ORGANIZATION, organization));
  return sequence(...groups, part(COMMON_NAME, commonName));
}

export function signatureAlgorithm(): Buffer {
  return sequence(objectId(ECDSA_WITH_SHA256));
}

/** Signs a certificate's or a request's body with an ECDSA key. */
export function signedPem(label: string, body: Buffer, key: KeyObject): string {
  const signature = tagged(0x03, Buffer.of(0), sign('sha256', body, key));
  const base64 = sequence(body, signatureAlgorithm(), signature).toString('base64');
  return `-----BEGIN ${label}-----\n${base64.replace(/.{1,64}/g, '$&\n')}-----END ${label}-----\n`;
}
