// A software rasterizer for meshes and point clouds. It draws into a 2D canvas, so it needs no GPU.
// Arrays are flat and row-major. A shape has `points` (n, 3) inside the unit ball and `faces` (m, 3).
// A camera has `yaw` and `pitch` in radians, and a `zoom` factor.

const LIGHT_DIRECTION = [0.3, 0.43, 0.85];
const CHECKER_SQUARES_PER_UNIT = 16;
const PICK_RADIUS_PIXELS = 12;

/** Returns area-weighted vertex normals (n, 3), which are not normalized. */
function computeVertexNormals({ points, faces }) {
  const normals = new Float32Array(points.length);
  for (let f = 0; f < faces.length; f += 3) {
    const a = 3 * faces[f], b = 3 * faces[f + 1], c = 3 * faces[f + 2];
    for (let i = 0; i < 3; i++) {
      const j = (i + 1) % 3, k = (i + 2) % 3;
      const cross = (points[b + j] - points[a + j]) * (points[c + k] - points[a + k])
        - (points[b + k] - points[a + k]) * (points[c + j] - points[a + j]);
      normals[a + i] += cross;
      normals[b + i] += cross;
      normals[c + i] += cross;
    }
  }
  return normals;
}

/** Returns `vectors` (n, 3) rotated by `yaw` around y, and then by `pitch` around x. */
function rotateVectors(vectors, { yaw, pitch }) {
  const rotated = new Float32Array(vectors.length);
  const cosYaw = Math.cos(yaw), sinYaw = Math.sin(yaw);
  const cosPitch = Math.cos(pitch), sinPitch = Math.sin(pitch);
  for (let i = 0; i < vectors.length; i += 3) {
    const z = cosYaw * vectors[i + 2] - sinYaw * vectors[i];
    rotated[i] = cosYaw * vectors[i] + sinYaw * vectors[i + 2];
    rotated[i + 1] = cosPitch * vectors[i + 1] - sinPitch * z;
    rotated[i + 2] = sinPitch * vectors[i + 1] + cosPitch * z;
  }
  return rotated;
}

/** Returns the brightness factor of the checkerboard texture at (x, y). */
function sampleCheckerboard(x, y) {
  const parity = (Math.floor(CHECKER_SQUARES_PER_UNIT * x) + Math.floor(CHECKER_SQUARES_PER_UNIT * y)) & 1;
  return parity ? 0.42 : 1.05;
}

class Rasterizer {
  constructor(canvas) {
    this.canvas = canvas;
  }

  /**
   * Draws `shape` in orthographic projection, at twice the CSS resolution if `supersample` is true.
   * `material` has `colours` (n, 3) from 0 to 255. It may have `textureCoords` (n, 3), whose x and y index a
   * checkerboard, and a `markedVertex`.
   */
  draw(shape, material, camera, supersample) {
    const { canvas } = this, pixelRatio = supersample ? 2 : 1;
    const width = (canvas.width = Math.max(1, pixelRatio * canvas.clientWidth));
    const height = (canvas.height = Math.max(1, pixelRatio * canvas.clientHeight));
    const context = canvas.getContext("2d"), image = context.createImageData(width, height);
    const scale = 0.47 * camera.zoom * Math.min(width, height);
    const projected = rotateVectors(shape.points, camera);
    for (let i = 0; i < projected.length; i += 3) {
      projected[i] = width / 2 + scale * projected[i];
      projected[i + 1] = height / 2 - scale * projected[i + 1];
    }
    Object.assign(this, { width, height, pixelRatio, projected, material, pixels: image.data });
    this.depthBuffer = new Float32Array(width * height).fill(-Infinity);
    this.pickBuffer = new Int32Array(width * height).fill(-1);
    if (shape.faces.length) this.drawMesh(shape, camera);
    else this.drawPointCloud(Math.max(pixelRatio, (0.9 * scale) / Math.sqrt(projected.length / 3)));
    context.putImageData(image, 0, 0);
    if (material.markedVertex !== undefined) this.drawMarker(context, material.markedVertex);
  }

  /** Returns the visible vertex nearest to (x, y) in CSS pixels, or -1. The radius bridges a cloud's gaps. */
  pickVertex(x, y) {
    const { pixelRatio, width } = this, radius = PICK_RADIUS_PIXELS * pixelRatio;
    const centre = Math.floor(y * pixelRatio) * width + Math.floor(x * pixelRatio);
    let nearestVertex = -1, minDistance = Infinity;
    for (let dy = -radius; dy <= radius; dy++) {
      for (let dx = -radius; dx <= radius; dx++) {
        const vertex = this.pickBuffer[centre + dy * width + dx], distance = Math.hypot(dx, dy);
        if (vertex >= 0 && distance < minDistance) [nearestVertex, minDistance] = [vertex, distance];
      }
    }
    return nearestVertex;
  }

  /** Uses two-sided Gouraud shading. */
  drawMesh(shape, camera) {
    shape.normals ??= computeVertexNormals(shape);
    const normals = rotateVectors(shape.normals, camera), { faces } = shape;
    const [lightX, lightY, lightZ] = LIGHT_DIRECTION;
    this.intensities = new Float32Array(normals.length / 3).map((_, vertex) => {
      const x = normals[3 * vertex], y = normals[3 * vertex + 1], z = normals[3 * vertex + 2];
      return 0.42 + (0.58 * Math.abs(x * lightX + y * lightY + z * lightZ)) / (Math.hypot(x, y, z) || 1);
    });
    for (let f = 0; f < faces.length; f += 3) this.drawTriangle(faces[f], faces[f + 1], faces[f + 2]);
  }

  /** The vertices a, b, c have the array offsets i, j, k and the barycentric coordinates u, v, w. */
  drawTriangle(a, b, c) {
    const { projected, depthBuffer, intensities, width } = this, { textureCoords } = this.material;
    const i = 3 * a, j = 3 * b, k = 3 * c;
    const ax = projected[i], ay = projected[i + 1];
    const bx = projected[j] - ax, by = projected[j + 1] - ay;
    const cx = projected[k] - ax, cy = projected[k + 1] - ay;
    const determinant = bx * cy - by * cx;
    const left = Math.max(0, Math.ceil(ax + Math.min(0, bx, cx)));
    const right = Math.min(width - 1, ax + Math.max(0, bx, cx));
    const bottom = Math.min(this.height - 1, ay + Math.max(0, by, cy));
    for (let y = Math.max(0, Math.ceil(ay + Math.min(0, by, cy))); determinant && y <= bottom; y++) {
      for (let x = left; x <= right; x++) {
        const v = ((x - ax) * cy - (y - ay) * cx) / determinant;
        const w = (bx * (y - ay) - by * (x - ax)) / determinant;
        const u = 1 - v - w, pixel = y * width + x;
        if (Math.min(u, v, w) < -1e-5) continue;
        const z = u * projected[i + 2] + v * projected[j + 2] + w * projected[k + 2];
        if (z <= depthBuffer[pixel]) continue;
        let intensity = u * intensities[a] + v * intensities[b] + w * intensities[c];
        if (textureCoords) {
          intensity *= sampleCheckerboard(
            u * textureCoords[i] + v * textureCoords[j] + w * textureCoords[k],
            u * textureCoords[i + 1] + v * textureCoords[j + 1] + w * textureCoords[k + 1],
          );
        }
        this.writePixel(pixel, z, intensity, i, j, k, u, v, w);
        this.pickBuffer[pixel] = u > v && u > w ? a : v > w ? b : c;
      }
    }
  }

  /** Draws each point as a disc of `radius` pixels, shaded like a sphere. */
  drawPointCloud(radius) {
    const { projected, width, height } = this, { textureCoords } = this.material;
    for (let i = 0; i < projected.length; i += 3) {
      const px = projected[i], py = projected[i + 1], z = projected[i + 2];
      const intensity = textureCoords ? sampleCheckerboard(textureCoords[i], textureCoords[i + 1]) : 1;
      for (let y = Math.max(0, Math.ceil(py - radius)); y < Math.min(height, py + radius); y++) {
        for (let x = Math.max(0, Math.ceil(px - radius)); x < Math.min(width, px + radius); x++) {
          const distance = Math.hypot(x - px, y - py) / radius, pixel = y * width + x;
          if (distance > 1 || z <= this.depthBuffer[pixel]) continue;
          this.writePixel(pixel, z, intensity * (1 - 0.35 * distance * distance), i, i, i, 1, 0, 0);
          this.pickBuffer[pixel] = i / 3;
        }
      }
    }
  }

  /** Interpolates the colours at the offsets i, j, k with the weights u, v, w. */
  writePixel(pixel, z, intensity, i, j, k, u, v, w) {
    const { pixels } = this, { colours } = this.material;
    for (let c = 0; c < 3; c++) {
      pixels[4 * pixel + c] = intensity * (u * colours[i + c] + v * colours[j + c] + w * colours[k + c]);
    }
    pixels[4 * pixel + 3] = 255;
    this.depthBuffer[pixel] = z;
  }

  /** The marker is translucent while `vertex` is occluded. */
  drawMarker(context, vertex) {
    const [x, y, z] = this.projected.subarray(3 * vertex, 3 * vertex + 3);
    context.globalAlpha = this.depthBuffer[Math.round(y) * this.width + Math.round(x)] > z + 0.03 ? 0.3 : 1;
    Object.assign(context, { fillStyle: "white", strokeStyle: "black", lineWidth: 1.5 * this.pixelRatio });
    context.arc(x, y, 4 * this.pixelRatio, 0, 2 * Math.PI);
    context.fill();
    context.stroke();
  }
}
