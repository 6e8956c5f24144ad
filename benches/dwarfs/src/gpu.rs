//! A GPU through CUDA. The driver, NVRTC and cuBLAS are each loaded when first needed.
#![allow(unsafe_code)]

use std::{collections::HashMap, sync::Arc};

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytemuck::Pod;
use cudarc::{
    cublas::{self, CudaBlas, Gemm, GemmConfig, sys::cublasOperation_t::CUBLAS_OP_N},
    driver::{
        self, CudaContext, CudaFunction, CudaSlice, CudaStream, LaunchConfig, PushKernelArg,
        sys::{CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, CUresult},
    },
    nvrtc::{self, CompileError, CompileOptions},
};

/// A `__global__` function, and the CUDA source that holds it.
pub struct Kernel {
    pub name: &'static str,
    pub source: &'static str,
}

/// Memory on a GPU.
pub struct Buffer {
    words: CudaSlice<u32>,
    bytes: usize,
}

/// An argument of a kernel.
pub enum Arg<'a> {
    U32(u32),
    U64(u64),
    Buffer(&'a Buffer),
}

/// One GPU. Its copies and kernels run in the order in which they are asked for.
pub struct Gpu {
    stream: Arc<CudaStream>,
    multiprocessors: u32,
    functions: HashMap<&'static str, CudaFunction>,
    blas: Option<CudaBlas>,
}

/// How many GPUs this process can see, or why it sees none.
pub fn count() -> Result<usize> {
    // SAFETY: this loads the system's CUDA driver, whose initialisers are trusted.
    let has_driver = unsafe { driver::sys::is_culib_present() };
    ensure!(
        has_driver,
        "NVIDIA's driver (libcuda.so.1) is not installed"
    );
    match CudaContext::device_count() {
        Ok(count @ 1..) => Ok(count as usize),
        Err(error) if error.0 != CUresult::CUDA_ERROR_NO_DEVICE => {
            bail!("NVIDIA's driver does not start: {:?}", error.0)
        }
        _ => bail!("NVIDIA's driver finds none"),
    }
}

/// The library that a problem's GPU form needs beside the driver.
#[derive(Clone, Copy)]
pub enum Library {
    Nvrtc(&'static Kernel),
    Cublas,
}

impl Library {
    /// Fails if it is missing, where cudarc would panic.
    pub fn require(self) -> Result<()> {
        // SAFETY: these load NVIDIA's libraries, whose initialisers are trusted.
        let (present, name) = unsafe {
            match self {
                Self::Nvrtc(_) => (nvrtc::sys::is_culib_present(), "libnvrtc"),
                Self::Cublas => (cublas::sys::is_culib_present(), "libcublas"),
            }
        };
        ensure!(
            present,
            "{name}.so.12 or {name}.so.13 is missing; add its folder to LD_LIBRARY_PATH"
        );
        Ok(())
    }
}

impl Gpu {
    /// Opens one of the GPUs that [`count`] found, and makes sure that it can use `library`.
    pub fn open(device: usize, library: Library) -> Result<Self> {
        let open = || -> Result<Self> {
            let context = CudaContext::new(device)?;
            let multiprocessors = context.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
            let mut gpu = Self {
                stream: context.default_stream(),
                multiprocessors: multiprocessors.try_into()?,
                functions: HashMap::new(),
                blas: None,
            };
            gpu.prepare(library)?;
            Ok(gpu)
        };
        open().with_context(|| format!("cannot open GPU {device}"))
    }

    fn prepare(&mut self, library: Library) -> Result<()> {
        match library {
            Library::Nvrtc(kernel) => {
                self.functions.insert(kernel.name, self.compile(kernel)?);
            }
            Library::Cublas => {
                let blas = CudaBlas::new(self.stream.clone());
                self.blas = Some(blas.context("cannot start cuBLAS")?);
                // cuBLAS loads its kernels only when it needs them, and may have none for this GPU.
                let zero = self.zeros::<f32>(1)?;
                let product = self.multiply(&zero, &zero, [1; 3]);
                self.download::<f32>(&product.context("cuBLAS cannot multiply")?)?;
            }
        }
        Ok(())
    }

    pub fn multiprocessors(&self) -> u32 {
        self.multiprocessors
    }

    pub fn zeros<T: Pod>(&self, count: usize) -> Result<Buffer> {
        let bytes = count * size_of::<T>();
        // The driver refuses to allocate nothing.
        let words = self.stream.alloc_zeros(bytes.div_ceil(4).max(1));
        let words = words.with_context(|| format!("cannot get {bytes} bytes of GPU memory"))?;
        Ok(Buffer { words, bytes })
    }

    pub fn upload<T: Pod>(&self, data: &[T]) -> Result<Buffer> {
        let mut buffer = self.zeros::<T>(data.len())?;
        match bytemuck::try_cast_slice::<T, u32>(data) {
            Ok(words) => self.stream.memcpy_htod(words, &mut buffer.words)?,
            Err(_) => {
                let words: Vec<u32> = bytemuck::pod_collect_to_vec(data);
                self.stream.memcpy_htod(&words, &mut buffer.words)?;
            }
        }
        Ok(buffer)
    }

    /// The buffer's contents, once everything asked for so far has ended.
    pub fn download<T: Pod>(&self, buffer: &Buffer) -> Result<Vec<T>> {
        let words = self.stream.clone_dtoh(&buffer.words)?;
        self.stream.synchronize()?;
        let bytes: &[u8] = bytemuck::cast_slice(&words);
        Ok(bytemuck::pod_collect_to_vec(&bytes[..buffer.bytes]))
    }

    /// Starts the kernel that this GPU was opened for.
    pub fn launch(&self, kernel: &Kernel, blocks: u32, threads: u32, args: &[Arg]) -> Result<()> {
        let function = &self.functions[kernel.name];
        let mut call = self.stream.launch_builder(function);
        for arg in args {
            match arg {
                Arg::U32(value) => call.arg(value),
                Arg::U64(value) => call.arg(value),
                Arg::Buffer(buffer) => call.arg(&buffer.words),
            };
        }
        let config = LaunchConfig {
            grid_dim: (blocks, 1, 1),
            block_dim: (threads, 1, 1),
            shared_mem_bytes: 0,
        };
        // SAFETY: every kernel is this package's own, and its one caller passes the arguments that
        // it declares. Kernels touch only buffers, which the stream frees after they have ended.
        unsafe { call.launch(config) }.with_context(|| format!("cannot run {}", kernel.name))?;
        Ok(())
    }

    fn compile(&self, kernel: &Kernel) -> Result<CudaFunction> {
        let name = kernel.name;
        let options = CompileOptions {
            name: Some(format!("{name}.cu")),
            ..CompileOptions::default()
        };
        let ptx =
            nvrtc::compile_ptx_with_opts(kernel.source, options).map_err(|error| match error {
                CompileError::CompileError { log, .. } => anyhow!("{}", log.to_string_lossy()),
                other => anyhow!("{other:?}"),
            });
        let ptx = ptx.with_context(|| format!("NVRTC cannot compile {name}"))?;
        let module = self.stream.context().load_module(ptx);
        let module = module.with_context(|| {
            format!("the driver cannot load {name}; it may be older than NVRTC")
        })?;
        Ok(module.load_function(name)?)
    }

    /// The product of two row-major f32 matrices, `rows` × `depth` and `depth` × `columns`.
    pub fn multiply(&self, left: &Buffer, right: &Buffer, shape: [usize; 3]) -> Result<Buffer> {
        let [rows, depth, columns] = shape;
        assert!(left.words.len() >= rows * depth && right.words.len() >= depth * columns);
        let mut product = self.zeros::<f32>(rows * columns)?;
        let blas = self.blas.as_ref().expect("the GPU was opened for cuBLAS");
        // cuBLAS is column-major, so it is asked for the transpose: rightᵀ · leftᵀ.
        let (m, n, k) = (columns.try_into()?, rows.try_into()?, depth.try_into()?);
        let config = GemmConfig {
            transa: CUBLAS_OP_N,
            transb: CUBLAS_OP_N,
            m,
            n,
            k,
            alpha: 1.0f32,
            lda: m,
            ldb: k,
            beta: 0.0,
            ldc: m,
        };
        // SAFETY: any word is a valid f32, and each matrix was checked to fit its buffer.
        unsafe {
            let fits = "the matrix fits its buffer";
            let right = right.words.transmute(depth * columns).expect(fits);
            let left = left.words.transmute(rows * depth).expect(fits);
            let mut result = product.words.transmute_mut(rows * columns).expect(fits);
            blas.gemm(config, &right, &left, &mut result)?;
        }
        Ok(product)
    }
}
