// Usage: node provider.js PORT ALGORITHM
//
// A real OAuth server with a new signing key. Every client's secret is "s3cret +%/". The resource
// https://hooks.example gets JWTs, and https://opaque.example gets opaque tokens.
import { generateKeyPairSync } from 'node:crypto';
import Provider from 'oidc-provider';

const [port, alg] = process.argv.slice(2);
const curves = { ES256: 'P-256', ES384: 'P-384', ES512: 'P-521' };
const rsa = () => generateKeyPairSync('rsa', { modulusLength: 2048 });
const pair = alg === 'EdDSA' ? generateKeyPairSync('ed25519')
  : curves[alg] ? generateKeyPairSync('ec', { namedCurve: curves[alg] })
  : rsa();

const provider = new Provider(`http://127.0.0.1:${port}`, {
  clients: ['lobyco', 'stranger', 'receiver'].map((client_id) => ({
    client_id,
    client_secret: 's3cret +%/',
    grant_types: ['client_credentials'],
    redirect_uris: [],
    response_types: [],
  })),
  // It insists on an RSA key for ID tokens.
  jwks: { keys: [pair, rsa()].map(({ privateKey }) => privateKey.export({ format: 'jwk' })) },
  ttl: { ClientCredentials: 600 },
  features: {
    devInteractions: { enabled: false },
    clientCredentials: { enabled: true },
    introspection: { enabled: true, allowedPolicy: () => true },
    revocation: { enabled: true },
    resourceIndicators: {
      enabled: true,
      getResourceServerInfo: (_, resource) => ({
        scope: 'webhooks other',
        accessTokenFormat: resource.includes('opaque') ? 'opaque' : 'jwt',
        jwt: { sign: { alg } },
      }),
    },
  },
});
provider.listen(Number(port), '127.0.0.1');
